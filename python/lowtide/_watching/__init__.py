"""`watch` and `report`: the lowtide program, started from within the job. Imports no torch."""
