from tok_assets.cli import main

main()
