"""The sections of the HTML report. Each module has a `section(case)`, and a template."""
