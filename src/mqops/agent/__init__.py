"""What an AI agent is given: the MCP server and the installable skill."""
