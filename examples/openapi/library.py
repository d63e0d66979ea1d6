"""A small HTTP API with no MCP server. FastAPI publishes its OpenAPI document at /openapi.json."""

from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Response
from fastapi.security import APIKeyHeader
from pydantic import BaseModel

KEY = "example-library-key"
PAGE_SIZE = 2


class Book(BaseModel):
    id: int
    title: str
    borrower: str | None = None


class Loan(BaseModel):
    borrower: str


def check_key(key: Annotated[str, Depends(APIKeyHeader(name="X-Api-Key", scheme_name="apiKey"))]) -> None:
    if key != KEY:
        raise HTTPException(401, "wrong key")


app = FastAPI(title="Library", dependencies=[Depends(check_key)], generate_unique_id_function=lambda route: route.name)
books = [
    Book(id=1, title="Middlemarch", borrower="reader-7"),
    Book(id=2, title="Moby-Dick"),
    Book(id=3, title="Persuasion"),
    Book(id=4, title="Dracula", borrower="reader-2"),
    Book(id=5, title="Frankenstein"),
]


@app.get("/books")
def list_books(response: Response, page: int = 1) -> list[Book]:
    """One page of the catalogue. The Link header says whether there is another."""
    if page * PAGE_SIZE < len(books):
        response.headers["Link"] = f'</books?page={page + 1}>; rel="next"'
    return books[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]


@app.post("/books/{book_id}/loan", status_code=201)
def lend_book(book_id: int, loan: Loan) -> Book:
    """Lend a book to a borrower, unless it is out already."""
    book = next((book for book in books if book.id == book_id), None)
    if book is None:
        raise HTTPException(404, "no such book")
    if book.borrower:
        raise HTTPException(409, f"{book.title} is out")
    book.borrower = loan.borrower
    return book
