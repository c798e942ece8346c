"""From a file to the IR. Only this package touches protobuf objects while a session loads."""
