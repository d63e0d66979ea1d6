from mcp_codemode.cli import main

main()
