"""jax.jit, made to notice, as torch.compile does, that what it froze has changed."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import xxhash

from xutils_jax.captures import snapshot


class Reusable:
    """A compiled function whose first call after `renewed()` reads its closure and globals anew.

    It is traced again if anything within its reach has changed, and compiled again only if that
    gives another program.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = self._jitted = function
        self._captures: list[Any] | None = None
        self._program: bytes | None = None
        self._is_current = False

    def renewed(self) -> "Reusable":
        self._is_current = False
        return self

    def __call__(self, *arguments: Any) -> Any:
        if not self._is_current:
            if self._captures is None or self._captures != snapshot(self._function):
                self._trace(arguments)
            self._is_current = True
        return self._jitted(*arguments)

    def _trace(self, arguments: tuple[Any, ...]) -> None:
        @jax.jit
        @functools.wraps(self._function)
        def untraced(*arguments: Any) -> Any:  # a new function, of which JAX has cached no trace
            return self._function(*arguments)

        text = untraced.lower(*arguments).as_text()
        program = xxhash.xxh3_128_digest(text.encode())
        # JAX can be set to pass constants as arguments, and then the text lacks their values.
        if program != self._program or "jax.const" in text:
            self._jitted, self._program = untraced, program
        self._captures = snapshot(self._function)  # after tracing, which may have side effects
