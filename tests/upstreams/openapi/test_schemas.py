import json

import pytest

from tests.upstreams.openapi.support import FILE, INTEGER, STRING, Refused, content, document, obj, ref, single

PET = obj(["kind"], kind=STRING) | {"discriminator": {"propertyName": "kind", "mapping": {"cat": "Cat"}}}
CAT = {"allOf": [ref("Pet"), obj(lives=INTEGER)]}
DOG = {"allOf": [ref("Pet"), obj(["bark"], bark=STRING)]}


def echo(schema, **schemas):
    return single(method="post", body=content(schema), returns=content(schema), schemas=schemas)


async def admitted(api, *values):
    found = []
    for value in values:
        try:
            api.prepare(body={"v": value})
        except Refused:
            continue
        found.append(value)
    return found


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (STRING | {"nullable": True}, ["a", None], [1]),
        (STRING | {"x-nullable": True, "enum": ["a"]}, ["a", None], ["b"]),
        (ref("Text") | {"nullable": True}, ["a", None], [1]),
        ({"allOf": [ref("Text")], "nullable": True}, ["a", None], [1]),
        (ref("Text"), ["a"], [None]),
        (INTEGER | {"minimum": 1, "exclusiveMinimum": True, "maximum": 3, "exclusiveMaximum": False}, [2, 3], [1, 4]),
        (STRING | {"format": "int-or-string"}, [80, "http"], [1.5]),
        ({"oneOf": [obj(a=STRING), obj(b=STRING)]}, [{"a": "x"}], ["x"]),
        ({"allOf": [ref("Closed"), obj(b=INTEGER)]}, [{"a": "x", "b": 1}], [{"a": 1}, {"b": "x"}]),
        (ref("Closed"), [{"a": "x"}], [{"b": 1}]),
        (STRING | {"enum": [1, True]}, ["1", "true"], ["2"]),
        ({"type": "array", "items": STRING, "enum": ["a"]}, [["a"]], [[1]]),
        (STRING | {"pattern": "/^a$/i", "maxLength": "1", "required": True}, ["Ab"], [1]),
        ({"allOf": [ref("Text"), INTEGER]}, ["a", 1], [[]]),
        ({"type": "uuid"}, ["a", 1], []),
        ({"not": ref("Missing")}, ["a"], []),
        (obj(a=ref("Missing"), b=INTEGER), [{"a": [1]}], [{"b": "x"}]),
        (ref("Loop"), [1], []),
        (ref("Tree"), [{"kids": [{"kids": []}]}], [{"kids": [{"kids": 1}]}]),
    ],
)
async def test_arguments_are_checked_where_the_spec_is_clear(load, schema, good, bad):
    closed = obj(a=STRING) | {"additionalProperties": False}
    tree = obj(kids={"type": "array", "items": ref("Tree")})
    api = await load(echo(obj(v=schema), Text=STRING, Closed=closed, Loop=ref("Loop"), Tree=tree))
    assert await admitted(api, *good, *bad) == good


async def test_read_only_and_write_only_give_a_variant_for_each_direction(load):
    user = obj(["id", "password"], id=ref("Id"), password=STRING | {"writeOnly": True}, home=ref("Home"))
    team = {"allOf": [ref("Named"), obj(["slug"], lead=ref("User"))]}
    named = obj(slug=STRING | {"readOnly": True})
    api = await load(echo(ref("Team"), Team=team, Named=named, User=user, Home=obj(), Id=INTEGER | {"readOnly": True}))
    request, response = api.schemas().input["$defs"], api.schemas().output["$defs"]
    assert sorted(request) == ["Home", "NamedInput", "TeamInput", "UserInput"]
    assert request["UserInput"] == obj(["password"], password=STRING, home={"$ref": "#/$defs/Home"})
    assert response["User"] == obj(["id"], id={"$ref": "#/$defs/Id"}, home={"$ref": "#/$defs/Home"})
    assert request["Home"] is response["Home"]
    await api(body={"lead": {"password": "p"}})


async def test_components_are_shared_and_only_those_reached_are_included(load):
    paths = {f"/{n}": {"get": {"operationId": n, "responses": {"200": content(ref("A"))}}} for n in ("a", "b")}
    api = await load(document(paths, {"A": obj(b=ref("B")), "B": obj(a=ref("A")), "Unused": obj()}))
    first, second = (api.schemas(name).output["$defs"] for name in ("a", "b"))
    assert list(first) == ["A", "B"]
    assert all(first[name] is second[name] for name in first)


async def test_a_discriminated_field_shows_its_subtypes_and_their_fields_arrive(load, server):
    api = await load(echo(obj(v=ref("Pet")), Pet=PET, Cat=CAT, Dog=DOG))
    for shown in ('kind: Literal["cat"]', "lives: NotRequired[int]", 'kind: Literal["Dog"]', "bark: str"):
        assert shown in api.stub()
    await api(body={"v": {"kind": "cat", "lives": 9}})
    assert json.loads(server.last.body) == {"v": {"kind": "cat", "lives": 9}}
    good = [{"kind": "Dog", "bark": "woof"}, {"kind": "fish"}]
    assert await admitted(api, *good, {"kind": "cat", "lives": "nine"}, {"kind": "Dog"}) == good


async def test_a_union_whose_alternatives_inherit_from_it_does_not_loop(load):
    api = await load(echo(obj(v=ref("Pet")), Pet=PET | {"oneOf": [ref("Cat"), ref("Dog")]}, Cat=CAT, Dog=DOG))
    assert 'kind: str  # "Dog" here' in api.stub()
    good = [{"kind": "cat", "lives": 9}, {"kind": "dog", "bark": "woof"}]
    assert await admitted(api, *good, {"lives": 9}, {"kind": "cat", "lives": "nine"}) == good


async def test_long_chains_of_references_and_deep_schemas_are_converted(load):
    chain = {f"T{n}": obj(next=ref(f"T{n + 1}")) for n in range(2000)} | {"T2000": obj(id={"readOnly": True})}
    deep = STRING
    for _ in range(300):
        deep = {"type": "array", "items": deep}
    api = await load(echo(obj(chain=ref("T0"), deep=deep), **chain))
    assert len(api.schemas().input["$defs"]) == 2001


@pytest.mark.parametrize(
    ("responses", "expected"),
    [
        ({"201": content(INTEGER), "404": content(STRING)}, INTEGER),
        ({"2XX": content(INTEGER, "application/hal+json")}, INTEGER),
        ({"200": content(INTEGER), "204": {}}, {"anyOf": [INTEGER, {"type": "null"}]}),
        ({"204": {}, "default": content(obj())}, {"type": "null"}),
        ({"default": content(INTEGER)}, INTEGER),
        (
            {"200": {"content": {"application/xml": {"schema": STRING}, "application/json": {"schema": INTEGER}}}},
            INTEGER,
        ),
        ({"200": content(obj(), "text/csv")}, STRING),
        ({"200": content({}, "image/png")}, FILE),
        ({"200": content({})}, None),
        ({"200": {"description": "fine"}}, None),
        ({"200": ref("Missing")}, None),
    ],
)
async def test_the_return_type_comes_from_the_success_response(load, responses, expected):
    api = await load(document({"/x": {"get": {"operationId": "op", "responses": responses}}}))
    assert api.schemas().output == expected
