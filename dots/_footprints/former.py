"""Other names for what `dots._calls` needs of earlier formats."""

from dots._footprints.facts import changed_file as changed_file
from dots._formats.footprints import may_start_programs as may_start_programs
