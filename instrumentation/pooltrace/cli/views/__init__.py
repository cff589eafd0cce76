"""How a report is shown: `contents.py` says what, `text_report.py` and `html_report.py` say how."""
