"""The Objective-C runtime: the addresses and lifetimes of objects, and the sending of messages."""

from __future__ import annotations

import functools
import re
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from opmatrix.emulator.errors import EmulationError, Gap, Unsound
from opmatrix.emulator.machine.machine import FIRST_FLOAT, Registers, host_failure
from opmatrix.emulator.machine.memory import REGION_BITS
from opmatrix.emulator.machine.processor import FIRST_LIBRARY_REGION
from opmatrix.emulator.runtime import foundation
from opmatrix.emulator.runtime import types as t
from opmatrix.emulator.runtime.functions import Caller, Functions, make_caller
from opmatrix.emulator.runtime.guest_classes import GuestClass, GuestObject, read_class
from opmatrix.emulator.runtime.objc import CLASSES, NSObject

if TYPE_CHECKING:
    from opmatrix.emulator.runtime.process import Runtime

FUNCTIONS = Functions()
_CLASS_SYMBOL = "_OBJC_CLASS_$_"
# The host's objects get addresses from here on. None is used twice, so a stale one is always noticed.
_FIRST_OBJECT = 1 << 48
# As on a Mac, a small integer is held in the pointer itself and lives for ever.
_TAG, _TAGGED_LIMIT = 1 << 63, 1 << 55
# By Cocoa's naming rule, the caller owns what these methods return.
_RETURNS_OWNED = re.compile(r"(alloc|new|copy|mutableCopy|init)(?![a-z])")


class ObjectiveC:
    """The guest's references are counted here. The host's are Python's own."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._machine = runtime, runtime.machine
        self._objects: dict[int, weakref.ref[NSObject]] = {}
        self._retained: dict[int, NSObject] = {}
        self._counts: dict[int, int] = {}
        # Objects that were lent to the guest, and the addresses of those that it has autoreleased.
        self._pool: list[object] = []
        self._next_address = _FIRST_OBJECT
        self._guest_classes: dict[int, GuestClass] = {}
        self._selectors: dict[str, int] = {}
        self._callers: dict[tuple[object, int], Caller] = {}
        self._machine.handle("_objc_msgSend", self._send)
        self._machine.handle("_objc_msgSendSuper2", self._send_to_super)
        for function, handler in (("retain", self.retain), ("release", self.release)):
            self._machine.handle(f"_objc_{function}", lambda registers, act=handler: act(registers[0]))  # type: ignore[misc]

    def add_guest_classes(self, addresses: Iterable[int]) -> None:
        self._guest_classes.update({address: read_class(self._machine, address) for address in addresses})

    def class_address(self, name: str) -> int:
        if name not in CLASSES:
            raise Gap(f"the class {name}")
        return self._machine.stub(_CLASS_SYMBOL + name)

    def address(self, instance: NSObject | None) -> int:
        """The pointer that stands for `instance` for as long as it lives."""
        if instance is None:
            return 0
        if not instance.objc_address:
            number = instance.value if type(instance) is foundation.NSNumber else None
            if type(number) is int and abs(number) < _TAGGED_LIMIT:
                return _TAG + _TAGGED_LIMIT + number
            self._next_address += 16
            self.place(instance, self._next_address)
        return instance.objc_address

    def place(self, instance: NSObject, address: int) -> None:
        """Make `address` stand for `instance`."""
        instance.objc_address, instance.runtime = address, self._runtime
        self._objects[address] = weakref.ref(instance, functools.partial(self._objects.pop, address))

    def at(self, address: int) -> Any:
        """The object that `address` stands for, or None for nil."""
        if reference := self._objects.get(address):
            return reference()
        if address >= _TAG:
            return foundation.NSNumber(address - _TAG - _TAGGED_LIMIT)
        if not address:
            return None
        if address >= _FIRST_OBJECT:
            raise Unsound("it uses an Objective-C object after its last release")
        constant = foundation.constant_at(self._runtime, address)
        self.place(constant, address)
        self.retain(address)
        return constant

    def value_at(self, address: int) -> Any:
        return self.at(address).unboxed() if address else None

    def lend(self, value: Any) -> int:
        """The address of a result that the guest does not own. It lasts at least as long as the pool."""
        instance = foundation.box(value)
        self._pool.append(instance)
        return self.address(instance)

    def give(self, value: Any) -> int:
        """The address of a result that the guest must release."""
        instance = foundation.box(value)
        return self.retain(self.address(instance))

    @FUNCTIONS.add("_CFRetain", t.POINTER, t.POINTER)
    def retain(self, address: int) -> int:
        if address in self._counts:
            self._counts[address] += 1
        elif 0 < address < _TAG:
            instance = self.at(address)
            self._retained[address] = instance
            self._counts[address] = self._counts.get(address, 0) + 1
        return address

    @FUNCTIONS.add("_CFRelease", t.POINTER, t.POINTER)
    @FUNCTIONS.add("_dispatch_release", t.POINTER, t.POINTER)
    @FUNCTIONS.add("__Block_release", t.POINTER, t.POINTER)
    def release(self, address: int) -> int:
        count = self._counts.get(address, 0)
        if count > 1:
            self._counts[address] = count - 1
        elif count:
            if isinstance(self._retained[address], GuestObject):
                self.send(self._retained[address], "dealloc")
            del self._counts[address], self._retained[address]
        return address

    @FUNCTIONS.add("_objc_autorelease", t.POINTER, t.POINTER)
    def autorelease(self, address: int) -> int:
        self._pool.append(address)
        return address

    @FUNCTIONS.add("_objc_autoreleasePoolPush", t.POINTER)
    def push_pool(self) -> int:
        return len(self._pool) + 1

    @FUNCTIONS.add("_objc_autoreleasePoolPop", t.VOID, t.POINTER)
    def pop_pool(self, token: int, keep: list[object] | None = None) -> None:
        while len(self._pool) >= token:
            entry = self._pool.pop()
            if keep is not None:
                keep.append(self._retained.get(entry) if type(entry) is int else entry)
            if type(entry) is int:
                self.release(entry)

    def send(self, receiver: NSObject | int, selector: str, *arguments: NSObject | int | None) -> int:
        """Send a message from the host, with at most six arguments that are objects or integers."""
        if selector not in self._selectors:
            self._selectors[selector] = self._machine.store(selector.encode())
        words = [word if isinstance(word, int) else self.address(word) for word in (receiver, *arguments)]
        words.insert(1, self._selectors[selector])
        return self._send((*words, *[0] * (FIRST_FLOAT + 8 - len(words))))

    @FUNCTIONS.add("_objc_alloc", t.POINTER, t.POINTER)
    def _alloc(self, cls: int) -> int:
        return self.send(cls, "alloc")

    @FUNCTIONS.add("_objc_opt_new", t.POINTER, t.POINTER)
    @FUNCTIONS.add("_objc_alloc_init", t.POINTER, t.POINTER)
    def _new(self, cls: int) -> int:
        return self.send(self.send(cls, "alloc"), "init")

    @FUNCTIONS.add("_NSClassFromString", t.POINTER, t.OBJECT)
    def _class_named(self, name: str) -> int:
        return self.class_address(name)

    def _send(self, registers: Registers) -> int:
        address, selector = registers[:2]
        if not address:
            self._machine.set_float_result(0)
            return 0
        receiver: Any
        kind: object
        if address >= _FIRST_OBJECT or not (receiver := self._class_at(address)):
            receiver = self.at(address)
            kind = receiver.guest_class if type(receiver) is GuestObject else type(receiver)
        else:
            kind = address
        caller = self._callers.get((kind, selector))
        if caller is None:
            caller = self._resolve(receiver, self._machine.c_string(selector).decode())
            # A selector in a library never changes, unlike one on the heap.
            if selector >> REGION_BITS >= FIRST_LIBRARY_REGION or selector in self._selectors.values():
                self._callers[kind, selector] = caller
        try:
            return caller(receiver, registers)
        except EmulationError:
            raise
        except Exception as error:
            name = f"[{receiver.objc_name} {self._machine.c_string(selector).decode()}]"
            raise host_failure(name, error) from error

    def _class_at(self, address: int) -> GuestClass | type[NSObject] | None:
        symbol = self._machine.stub_at(address) or ""
        if not symbol.startswith(_CLASS_SYMBOL):
            return self._guest_classes.get(address)
        name = symbol.removeprefix(_CLASS_SYMBOL)
        if name not in CLASSES:
            raise Gap(f"the class {name}")
        return CLASSES[name]

    def _send_to_super(self, registers: Registers) -> int:
        address, current = self._machine.read_words(registers[0], 2)
        receiver, selector = self.at(address), self._machine.c_string(registers[1]).decode()
        caller = self._resolve_in_guest(self._guest_classes[current].superclass, f"-{selector}")
        return (caller or self._resolve_in_host(receiver, selector))(receiver, (address, *registers[1:]))

    def _resolve(self, receiver: Any, selector: str) -> Caller:
        if isinstance(receiver, GuestClass):
            if selector == "alloc":
                return lambda cls, _: self.give(GuestObject(self._runtime, cls))
            if caller := self._resolve_in_guest(receiver.address, f"+{selector}"):
                return caller
            raise Gap(f"+[{receiver.objc_name} {selector}]")
        if isinstance(receiver, GuestObject):
            caller = self._resolve_in_guest(receiver.guest_class.address, f"-{selector}")
            return caller or self._resolve_in_host(receiver, selector)
        return self._resolve_in_host(receiver, selector)

    def _resolve_in_guest(self, class_address: int, key: str) -> Caller | None:
        while cls := self._guest_classes.get(class_address):
            if key in cls.methods:
                return lambda _, registers: self._machine.call(cls.methods[key], *registers[:9])
            class_address = cls.superclass
        return None

    def _resolve_in_host(self, receiver: Any, selector: str) -> Caller:
        on_class = isinstance(receiver, type)
        counting = {"retain": self.retain, "release": self.release, "autorelease": self.autorelease}
        if selector in counting and not on_class:
            return lambda _, registers: counting[selector](registers[0])
        declaration = receiver.find_method(("+" if on_class else "-") + selector)
        if declaration is None:
            raise Gap(f"{'+' if on_class else '-'}[{receiver.objc_name} {selector}]")
        function, result, _ = declaration
        if on_class:
            declaration = declaration._replace(
                function=lambda cls, *rest: function(cls, self._runtime, *rest)
            )
        if result in (t.OBJECT, t.RAW_OBJECT) and _RETURNS_OWNED.match(selector):
            declaration = declaration._replace(result=t.OWNED)
        caller = make_caller(self._runtime, declaration, first_register=2)
        if on_class or not re.match(r"init(?![a-z])", selector):
            return caller

        def initialise(instance: NSObject, registers: Registers) -> int:
            """An initialiser takes over the caller's reference to the receiver."""
            address = caller(instance, registers)
            self.release(registers[0])
            return address

        return initialise
