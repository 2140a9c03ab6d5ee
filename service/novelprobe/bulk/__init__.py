"""Audits files of any length, in process or through a server."""
