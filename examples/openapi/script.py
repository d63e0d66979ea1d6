# ruff: noqa: F704, F821
books, page = [], 1
while True:
    reply = await call_tool("library", "list_books", {"page": page}, raw=True)
    books += reply.value
    if 'rel="next"' not in reply.headers.get("link", ""):
        break
    page += 1
print(f"{len(books)} books on {page} pages")

for book in books[:2]:
    try:
        await tools.library.lend_book(book_id=book["id"], body={"borrower": "reader-9"})
        print("Lent", book["title"])
    except ToolError as error:
        print(error.status, error.body["detail"])
