"""What a policy's features were made from, beyond their names: the user's files, and the book's schema."""

from collections.abc import Iterator, Sequence
from typing import Self

from pydantic import BaseModel

from data.features.sets import group_of
from data.universe import Markets, markets_of
from ops.errors import RunError


class Inputs(BaseModel, frozen=True):
    """Each is None where it is not known, as in a policy of format 4 or earlier."""

    feature_files: tuple[str, ...] | None = None  # their digests
    own_history_bars: int | None = None  # that those features read; None for all there are
    book_schema: str | None = None

    @classmethod
    def of(cls, markets: Markets) -> Self:
        each = [market.description for market in markets_of(markets)]
        history = [about.get("own_history_bars") for about in each]
        return cls(
            feature_files=each[0].get("feature_files"),
            own_history_bars=None if None in history else max(filter(None, history)),
            book_schema=each[0].get("book_schema"),
        )

    def require_same(self, given: "Inputs", feature_names: Sequence[str]) -> None:
        groups = set(map(group_of, feature_names))
        if "own" in groups and self.feature_files and not all(map(self._knows, given.feature_files or ())):
            raise RunError(
                "The features file is not the one that the policy was trained with: it or a module beside it "
                "has been edited, or it is another. Give them as they were, or train again with these."
            )
        if "book" in groups and self.book_schema and given.book_schema not in (None, self.book_schema):
            raise RunError(
                f"The policy was trained on a book of {self.book_schema}, and this is {given.book_schema}, "
                f"whose depth means something else. Give {self.book_schema}."
            )

    def _knows(self, digest: str) -> bool:
        """Earlier policies have only what follows the +: the file's own, without the modules beside it."""
        return not {digest, digest.rpartition("+")[2]}.isdisjoint(self.feature_files or ())

    def doubts(self, feature_names: Sequence[str]) -> Iterator[str]:
        groups = set(map(group_of, feature_names))
        if "own" in groups and not self.feature_files:
            yield "The policy does not record its features file, so an edit to that file would go unnoticed."
        if "book" in groups and not self.book_schema:
            yield (
                "The policy does not record its book's schema, so mbp-1 in place of mbp-10 would go "
                "unnoticed."
            )
