raise SystemExit("This module cannot be imported.")
