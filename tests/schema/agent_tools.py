"""Forty tools such as a coding agent with a few MCP servers offers, and ten calls to them. All are invented."""


def text(description: str) -> dict:
    return {"type": "string", "description": description}


def flag(description: str) -> dict:
    return {"type": "boolean", "description": description}


def integer(description: str, **bounds: int) -> dict:
    return {"type": "integer", "description": description, **bounds}


def number(description: str) -> dict:
    return {"type": "number", "description": description}


def choice(*values: str) -> dict:
    return {"type": "string", "enum": list(values)}


def listed(items: dict) -> dict:
    return {"type": "array", "items": items}


def record(required: str, /, **properties: dict) -> dict:
    """`required` holds the names, with spaces between them."""
    return {"type": "object", "properties": properties, "required": required.split()}


def tool(name: str, description: str, required: str, /, **properties: dict) -> dict:
    function = {"name": name, "description": description, "parameters": record(required, **properties)}
    return {"type": "function", "function": function}


PATH = text("An absolute path")
REPOSITORY = {"owner": text("The account that owns it"), "repo": text("The repository's name")}
PAGE = {"page": integer("From 1", minimum=1), "per_page": integer("Results on a page", minimum=1, maximum=100)}
WORDS = listed({"type": "string"})
EDIT = {"old": text("The exact text to find"), "new": text("What replaces it"), "everywhere": flag("Replace all")}
TASK = record("title status", title=text("What to do"), status=choice("pending", "active", "done"), id=text("Its id"))
REMARK = record("path line body", path=text("The file"), line=integer("In the new version"), body=text("Markdown"))
OPTION = record("label", label=text("A few words"), detail=text("What follows from it"))

# fmt: off
TOOLS = [
    tool("read_file", "Read a text file, with line numbers.", "path",
         path=PATH, offset=integer("The first line", minimum=0), limit=integer("How many lines", minimum=1)),
    tool("write_file", "Create a file or replace it.", "path content", path=PATH, content=text("The whole text")),
    tool("edit_file", "Replace one passage of a file.", "path old new", path=PATH, **EDIT),
    tool("edit_many", "Make several edits, all or none.", "path edits",
         path=PATH, edits=listed(record("old new", **EDIT))),
    tool("list_directory", "List a folder.", "path", path=PATH, ignore=WORDS, depth=integer("Levels to descend")),
    tool("find_files", "Find files by a glob, newest first.", "pattern", pattern=text("Such as **/*.py"), path=PATH),
    tool("search_text", "Search files with a regular expression.", "pattern",
         pattern=text("The expression"), path=PATH, glob=text("Only such files"), ignore_case=flag("Fold case"),
         output=choice("lines", "files", "count"), context=integer("Lines around a match"),
         multiline=flag("Let a match span lines"), limit=integer("The most results")),
    tool("move_file", "Move or rename a file.", "source target", source=PATH, target=PATH, overwrite=flag("Replace")),
    tool("run_command", "Run a shell command and return its output.", "command",
         command=text("The command line"), timeout=integer("Seconds", minimum=1, maximum=600),
         background=flag("Return at once"), purpose=text("One sentence for the user")),
    tool("read_output", "Read what a background job has printed.", "job", job=text("Its id"), filter=text("A regex")),
    tool("stop_job", "End a background job.", "job", job=text("Its id")),
    tool("run_tests", "Run the project's tests.", "", paths=WORDS, keyword=text("Only these"), verbose=flag("Chatty")),
    tool("update_tasks", "Replace the task list.", "tasks", tasks=listed(TASK)),
    tool("ask_user", "Ask the user to choose.", "question options",
         question=text("One sentence"), options=listed(OPTION), several=flag("Allow more than one")),
    tool("delegate", "Hand a task to another agent.", "title prompt role",
         title=text("A few words"), prompt=text("The whole task"), role=choice("explore", "plan", "review", "general")),
    tool("git_status", "Show changed files.", ""),
    tool("git_diff", "Show changes.", "", base=text("A revision"), staged=flag("Only the index"), paths=WORDS),
    tool("git_commit", "Commit what is staged.", "message", message=text("Subject and body"), amend=flag("Amend")),
    tool("web_search", "Search the web.", "query",
         query=text("Keywords"), domains=WORDS, recency=choice("day", "week", "month", "year")),
    tool("fetch_page", "Fetch a page.", "url", url=text("Its address"), format=choice("markdown", "text", "html")),
    tool("http_request", "Send an HTTP request.", "method url",
         method=choice("GET", "POST", "PUT", "PATCH", "DELETE"), url=text("Its address"), body=text("What to send"),
         headers={"type": "object", "additionalProperties": {"type": "string"}}),
    tool("forge_list_issues", "List a repository's issues.", "owner repo",
         **REPOSITORY, state=choice("open", "closed", "all"), labels=WORDS, sort=choice("created", "updated"), **PAGE),
    tool("forge_get_issue", "Read an issue.", "owner repo number", **REPOSITORY, number=integer("The issue's")),
    tool("forge_create_issue", "Open an issue.", "owner repo title",
         **REPOSITORY, title=text("One line"), body=text("Markdown"), labels=WORDS, assignees=WORDS),
    tool("forge_comment", "Comment on an issue.", "owner repo number body",
         **REPOSITORY, number=integer("The issue's"), body=text("Markdown")),
    tool("forge_create_pull", "Open a pull request.", "owner repo title head base",
         **REPOSITORY, title=text("One line"), head=text("The branch"), base=text("Its target"), body=text("Markdown"),
         draft=flag("Not ready for review")),
    tool("forge_review_pull", "Review a pull request.", "owner repo number verdict",
         **REPOSITORY, number=integer("The request's"), verdict=choice("approve", "request_changes", "comment"),
         remarks=listed(REMARK)),
    tool("forge_search_code", "Search all repositories.", "query", query=text("Keywords"), **PAGE),
    tool("browser_open", "Open an address in the browser.", "url", url=text("Its address"), new_tab=flag("Keep this")),
    tool("browser_click", "Click an element.", "element",
         element=text("From the snapshot"), button=choice("left", "right", "middle"), double=flag("Click twice")),
    tool("browser_type", "Type into a field.", "element text",
         element=text("From the snapshot"), text=text("What to type"), submit=flag("Then press Enter")),
    tool("browser_screenshot", "Take a picture of the page.", "", full_page=flag("All of it"),
         clip=record("x y width height", **{key: number("Pixels") for key in ("x", "y", "width", "height")})),
    tool("sql_query", "Run a read-only query.", "database sql",
         database=text("Its name"), sql=text("One statement"), max_rows=integer("Cut here", minimum=1, maximum=10000)),
    tool("sql_describe", "List a table's columns.", "database table",
         database=text("Its name"), table=text("Its name")),
    tool("logs_search", "Search a service's logs.", "service since",
         service=text("Its name"), since=text("ISO 8601"), until=text("ISO 8601"), contains=text("Plain text"),
         level=choice("debug", "info", "warning", "error"), limit=integer("The most lines")),
    tool("metrics_query", "Evaluate a PromQL expression.", "expression start end",
         expression=text("PromQL"), start=text("ISO 8601"), end=text("ISO 8601"), step=number("Seconds")),
    tool("chat_post", "Post to a team channel.", "channel text",
         channel=text("Its name"), text=text("Markdown"), thread={"type": ["string", "null"]}),
    tool("calendar_create", "Schedule a meeting.", "title start end",
         title=text("One line"), start=text("ISO 8601"), end=text("ISO 8601"), location=text("A room or a link"),
         guests=listed(record("email", email=text("An address"), optional=flag("Need not come")))),
    tool("memory_save", "Keep a note for later.", "note", note=text("One fact"), tags=WORDS),
    tool("memory_search", "Find earlier notes.", "query",
         query=text("Keywords"), limit=integer("The most notes"), min_score=number("From 0 to 1")),
]

_TEST = '''from shop.cart import Cart


def test_a_discount_is_rounded_once():
    cart = Cart(currency="EUR")
    cart.add("tea", price=3.35, count=3)
    assert cart.total(discount=0.1) == 9.05
'''

CALLS = [
    ("search_text", {"pattern": r"def total\(", "path": "/srv/shop", "output": "lines", "context": 3}),
    ("read_file", {"path": "/srv/shop/shop/cart.py", "offset": 40, "limit": 80}),
    ("update_tasks", {"tasks": [{"title": "Reproduce the rounding error", "status": "active"},
                                {"title": "Round once, at the end", "status": "pending"}]}),
    ("write_file", {"path": "/srv/shop/tests/test_cart.py", "content": _TEST}),
    ("run_command", {"command": "pytest -q tests/test_cart.py", "timeout": 120, "purpose": "See the new test fail"}),
    ("edit_file", {"path": "/srv/shop/shop/cart.py", "old": "sum(round(line.net, 2) for line in self.lines)",
                   "new": "round(sum(line.net for line in self.lines), 2)"}),
    ("sql_query", {"database": "orders", "sql": "SELECT count(*) FROM orders WHERE total <> paid", "max_rows": 10}),
    ("git_commit", {"message": "Round a cart's total once\n\nRounding each line lost a cent on some discounts."}),
    ("forge_create_pull", {"owner": "acme", "repo": "shop", "title": "Round a cart's total once", "head": "rounding",
                           "base": "main", "draft": False}),
    ("chat_post", {"channel": "payments", "text": "The fix for the missing cent is ready for review."}),
]
"""One task from start to end. Each call is a name and its arguments, in the order of the schema."""
# fmt: on


def strict(tools: list[dict]) -> list[dict]:
    """The same tools with `strict: true`, and so with no keys but those listed."""
    functions = (entry["function"] for entry in tools)
    return [
        {"type": "function", "function": function | {"parameters": _closed(function["parameters"]), "strict": True}}
        for function in functions
    ]


def _closed(schema: dict) -> dict:
    if "items" in schema:
        return schema | {"items": _closed(schema["items"])}
    if "properties" in schema:
        properties = {key: _closed(value) for key, value in schema["properties"].items()}
        return schema | {"properties": properties, "additionalProperties": False}
    return schema
