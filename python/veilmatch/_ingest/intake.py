"""The one way in: whatever users bring becomes batches of rows that suit one gallery or model."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from io import IOBase
from typing import Self

from .. import _core
from .._common.arguments import PathName, flag, optional_path
from .._models import find, listed
from .._models.model import Model, Options
from .._sources.files import changed
from .._sources.folders import is_paths, open_sources
from .._sources.media import NOUNS
from .._sources.model_names import DEEPFACE_UNNAMED, IRIS_VERSION, same_model
from .._sources.pixels import is_picture
from .._sources.source import (
    NO_COLUMN,
    BadRecord,
    Batch,
    Medium,
    Record,
    Source,
    Templates,
    Unusable,
    core_rows,
)
from .._spec.spec import Spec
from .._text import printable, quoted
from ..errors import Error, ModelError, SourceError, TemplateError
from .deepface_folders import photos_or_embeddings


def options_of(weights: PathName | None, largest_face: bool) -> Options:
    chosen = optional_path(weights)
    return Options(chosen, flag(largest_face, "largest_face"))


@dataclass(frozen=True)
class Intake:
    #: The width that rows must have, if that is known.
    dim: int | None
    #: The name of the model that rows must come from, and that reads photos or recordings.
    model: str | None
    options: Options
    #: What messages call the owner of `dim` and `model`.
    target: str = "the gallery"

    @classmethod
    def of(cls, spec: Spec, weights: PathName | None = None, largest_face: bool = False) -> Self:
        chosen = spec._weights if weights is None else weights
        return cls(spec.dim, spec.model, options_of(chosen, largest_face))

    def open(
        self, value: Templates, name: str, id_column: str | None = None
    ) -> list[Source | Unusable]:
        """The sources in `value`. A file that does not suit is unusable; an array raises."""
        _refuse_other_objects(value, name)
        found = open_sources(value, name, self.dim, id_column)
        model = self._model_for([item for item in found if isinstance(item, Source)])
        found = photos_or_embeddings(
            found,
            reads_photos=model is not None and model.medium == "image",
            fits=lambda source: self._misfit(source) is None,
        )
        judge = self
        for at, item in enumerate(found):
            if not isinstance(item, Source):
                continue
            error = (
                self._objection(item.name, item.medium, model)
                if item.medium
                else judge._misfit(item)
            )
            if error := error or _lacks(item, id_column):
                if not is_paths(value):
                    raise error
                found[at] = Unusable(item.name, error)
            elif judge.model is None and item.model not in (None, DEEPFACE_UNNAMED):
                # A gallery that names no model still cannot compare the vectors of two.
                judge = replace(self, model=item.model, target=printable(item.name))
        return found

    def read(
        self, sources: Sequence[Source], *, enrolling: bool
    ) -> Generator[Iterator[Record], None, None]:
        """The records of each source, with rows as the core takes them. Close it after use."""
        model = self._model_for(sources)
        if model is None:
            yield from map(self._records, sources)
            return
        from .._models import workers

        paths = [source.name for source in sources if source.medium]
        outcomes = workers.extract(model, self.options, paths, enrolling, _core.threads())
        with closing(outcomes):
            for source in sources:
                if not source.medium:
                    yield self._records(source)
                elif isinstance(rows := next(outcomes), Error):
                    yield iter([BadRecord(rows, 0)])
                else:
                    yield iter([Batch(core_rows(rows), None, [0] * len(rows), "row", model.name)])

    def _model_for(self, sources: Sequence[Source]) -> Model | None:
        """Only samples need the model, so embeddings work even where it is unknown."""
        if self.model is None or not any(source.medium for source in sources):
            return None
        return find(self.model, self.options.weights)

    def _objection(self, name: str, medium: Medium, model: Model | None) -> Error | None:
        if model is None:
            why = f"{self.target} has no model to read it; give embeddings, or use a model"
        elif model.medium is None:
            why = f"Veilmatch cannot run {model.name}; give the embeddings that it makes"
        elif model.medium != medium:
            why = f"the model {printable(model.name)} needs {NOUNS[model.medium]}"
        else:
            return None
        return ModelError(f"{printable(name)}: is {NOUNS[medium]}, but {why}")

    def _misfit(self, source: Source) -> Error | None:
        name = printable(source.name)
        if source.model and not self._takes(source.model):
            return ModelError(f"{name}: {self._of_another_model(source.model)}")
        if source.width is None or self.dim in (None, source.width):
            return None
        advice = "transpose it" if source.count == self.dim else "check which model made it"
        return TemplateError(
            f"{name}: its rows have dimension {source.width}, "
            f"but {self.target} has dimension {self.dim}; {advice}"
        )

    def _of_another_model(self, made_by: str) -> str:
        if made_by == DEEPFACE_UNNAMED:
            by = "one of DeepFace's models"
            advice = "Use a gallery for that model, such as --model deepface-dlib"
        elif known := listed(made_by):
            by = f"the model {quoted(known.name)}"
            advice = f"Use a gallery made with --model {known.name}"
        else:
            by = f"the model {quoted(made_by)}"
            advice = "If those are two names for one model, change the name in the file"
        own = f"is for {quoted(self.model)}" if self.model else "names no model"
        return (
            f"was made by {by}, but {self.target} {own}; "
            f"their embeddings cannot be compared. {advice}"
        )

    def _takes(self, made_by: str) -> bool:
        if self.model is None:
            # Nothing would keep codes of another version out.
            return not IRIS_VERSION.fullmatch(made_by)
        if made_by == DEEPFACE_UNNAMED:
            return not self._is_built_in()
        return same_model(made_by, self.model)

    def _is_built_in(self) -> bool:
        known = listed(self.model)
        return bool(known and known.medium)

    def _records(self, source: Source) -> Iterator[Record]:
        own = self.model if source.count != 1 and self._is_built_in() else None
        for at, record in enumerate(source.read()):
            if isinstance(record, BadRecord):
                yield record
            elif record.rows.shape[1] != source.width or record.model not in (None, source.model):
                raise changed(source.name)
            elif at == 0 and not (source.model or record.ids) and is_picture(record.rows, own):
                raise SourceError(
                    f"{printable(source.name)}: holds the pixels of a grey picture, not "
                    "embeddings; save it as a PNG or JPEG, and give that"
                )
            else:
                yield replace(record, rows=core_rows(record.rows), model=source.model)


def _lacks(source: Source, id_column: str | None) -> Error | None:
    if (
        id_column in (None, NO_COLUMN)
        or source.has_ids
        or (source.width is None and not source.medium)
    ):
        return None
    problem = f"has no {quoted(id_column or '')} to take ids from"
    return source.doubt or SourceError(f"{printable(source.name)}: {problem}")


def _refuse_other_objects(value: object, name: str) -> None:
    """What other libraries take or return, and NumPy would call only objects or a wrong shape."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    shape: Sequence[int] = getattr(first, "shape", ())
    if isinstance(first, Mapping):
        problem = (
            "holds dictionaries; give the vectors themselves, such as each record's 'embedding'"
        )
    elif isinstance(first, bytes | IOBase):
        problem = "is bytes or an open file; give the file's path"
    elif hasattr(first, "getpixel") or (len(shape) == 3 and shape[2] in (3, 4) and shape[1] > 4):
        problem = "is a picture in memory; save it to a file, and give the path"
    else:
        return
    raise TemplateError(f"{name}: {problem}")
