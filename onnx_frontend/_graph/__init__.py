"""The IR, and what describes it: dimensions, element types, operators, errors and limits."""
