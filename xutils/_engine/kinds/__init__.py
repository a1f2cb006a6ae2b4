"""The kinds of field. Each defines how a field starts, grows by a batch, merges and is saved."""
