from pytest_halprof.cli.main import main

raise SystemExit(main())
