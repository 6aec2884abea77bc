"""Compiler pipelines that optimize each kernel's code once. This module uses Numba's internals.

By default, Numba optimizes a function in three rounds and generates its machine code, and then does the last two
rounds and the code generation again in each caller. The extra rounds serve to remove reference counting, so a kernel
without it needs one. If Numba stops calling the methods overridden here, kernels compile in its default way.
"""

from typing import Any, ClassVar

from llvmlite.binding import Linkage, create_pass_builder, create_pipeline_tuning_options
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _EntryLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        # LLVM inlines an internal function into its only caller, and removes the arguments that it does not read.
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        pass_builder = self._create_pass_builder()
        pass_builder.getModulePassManager().run(self._final_module, pass_builder)

    def _create_pass_builder(self) -> Any:
        return self._codegen._pass_builder()

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _ScalarLibrary(_EntryLibrary):
    def _create_pass_builder(self) -> Any:
        options = create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization = options.loop_interleaving = options.loop_unrolling = False
        return create_pass_builder(self._codegen._tm, options)


class _InnerLibrary(_EntryLibrary):
    def _optimize_final_module(self) -> None:
        # The first request copies the module for all callers, and requires a finalized library.
        self._finalized = True
        self._get_module_for_linking()
        self._finalized = False
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = Linkage.available_externally  # LLVM generates no code for these.


class EntryCompiler(Compiler):  # type: ignore[misc]
    """The `pipeline_class` of a kernel without reference counting."""

    library_class: ClassVar[type] = _EntryLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class ScalarCompiler(EntryCompiler):
    """The `pipeline_class` of such a kernel whose loops gain nothing from vectorization or unrolling."""

    library_class = _ScalarLibrary


class InnerCompiler(EntryCompiler):
    """The `pipeline_class` of a kernel that Python never calls. Only its callers generate machine code."""

    library_class = _InnerLibrary
