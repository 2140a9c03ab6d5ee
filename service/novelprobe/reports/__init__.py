"""The statistics and the page that every report shares."""
