"""RNN, GRU and LSTM. Gates and states are float32 from step to step, and each output is rounded once."""
