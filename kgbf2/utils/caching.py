"""A `cached_property` that takes no lock.

On Python 3.11, `functools.cached_property` holds one lock per property, shared by all instances, while it
computes a value. Two threads that compute two properties in opposite orders then deadlock, even on different
instances. The lint configuration bans that import in favor of this module.
"""

from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING:
    # Type checkers treat the standard decorator as a property, which a protocol member or an override needs.
    from functools import cached_property  # noqa: TID251
else:

    class cached_property:
        """A property that is computed on first access and stored in the instance's `__dict__`.

        Threads that race on the first access may each call `function`, so it must have no side effects. All
        of them receive the value that was stored first.
        """

        def __init__(self, function):
            self._function = function
            self.__doc__ = function.__doc__

        def __set_name__(self, owner, name):
            self._name = name

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._name, self._function(instance))
