"""`pooltrace run` puts this folder on PYTHONPATH, since not every kind of install runs start-up files.

Any Python that the command starts runs this, however old, with or without pooltrace.
"""

import os
import sys


def _leave_note(name: str, text: str) -> None:
    try:
        with open(os.path.join(os.environ["POOLTRACE_REPORT_DIR"], name), "wb") as note:
            note.write(os.fsencode(text))
    except (KeyError, OSError):
        pass


def _start_agent() -> None:
    try:
        import pooltrace_startup

        pooltrace_startup.start()
    except Exception:
        _leave_note("python-without-agent", sys.executable or "python")
    else:
        _leave_note("python-with-agent", sys.executable or "python")


def _run_the_one_we_hide() -> None:
    """Python imports only the first sitecustomize on its path, and the application may have its own."""
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_start_agent()
_run_the_one_we_hide()
