"""The Snakemake logger plugin behind `foldstack run`: `snakemake --logger foldstack` shows a run's progress.

Snakemake imports every installed plugin at start-up, so this module imports the display lazily.
"""

from logging import LogRecord

from snakemake_interface_logger_plugins.base import LogHandlerBase

lazy from snakemake_logger_plugin_foldstack.progress import ProgressDisplay


class LogHandler(LogHandlerBase):
    writes_to_stream = has_filter = has_formatter = True
    writes_to_file = needs_rulegraph = False

    def __post_init__(self) -> None:
        self._display: ProgressDisplay | None = ProgressDisplay()

    def emit(self, record: LogRecord) -> None:
        if self._display:
            self._display.handle_record(record)

    def close(self) -> None:
        display, self._display = self._display, None
        if display:
            display.report_failures()
        super().close()
