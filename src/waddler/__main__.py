from waddler.cli import main

raise SystemExit(main())
