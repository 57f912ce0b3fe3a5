"""A program written against a release keeps working. Each line of `surface.txt` stays true; new ones are added."""

import dataclasses
import inspect
from pathlib import Path

import click
import pydantic

import skippr_assets
from skippr_assets.cli.commands import main
from skippr_assets.config.model import Config


def parameters(name, function):
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        default = "" if one.default is one.empty else f" = {one.default}"
        yield f"{name}({one.name}{default}) {'by keyword' if one.kind is one.KEYWORD_ONLY else f'at {place}'}"


def python_names():
    for name in skippr_assets.__all__:
        public = getattr(skippr_assets, name)
        yield name
        if inspect.isfunction(public):
            yield from parameters(name, public)
        elif issubclass(public, pydantic.BaseModel):
            for field, info in public.model_fields.items():
                yield f"{name}({info.alias or field}{'' if info.is_required() else f' = {info.default}'})"
            yield from parameters(f"{name}.from_resource", public.from_resource)
        elif dataclasses.is_dataclass(public):
            yield from (f"{name}({field.name} = {field.default})" for field in dataclasses.fields(public))
            yield from parameters(f"{name}.get_asset_spec", public.get_asset_spec)


def flags():
    for name, command in main.commands.items():
        for one in command.params:
            spelt = one.opts if isinstance(one, click.Option) else [one.name.upper()]
            yield from (f"skippr-assets {name} {flag}{' (required)' * one.required}" for flag in spelt)


def config_keys():
    schema = Config.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        yield from (f"config {section['title']}.{key}" for key in section["properties"])


def surface():
    return [*python_names(), *flags(), *config_keys()]


def test_the_public_names_arguments_flags_and_config_keys():
    assert surface() == Path(__file__).with_name("surface.txt").read_text().splitlines()
