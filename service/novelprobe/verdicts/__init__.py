"""From scores to verdicts and withheld text: pure logic, with no I/O and no torch."""
