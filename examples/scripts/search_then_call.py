# Find a tool and call it, in one run. With no `await` in a script, calls simply block.
match = search_tools("list every customer", server="shop")[0]
print(match.path, len(call_tool(match.server, match.name, {})))
