"""`python -m pooltrace`."""

from pooltrace.cli.main import main

raise SystemExit(main())
