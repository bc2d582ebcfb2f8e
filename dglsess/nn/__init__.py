"""The layers and losses of neural models. `collate` functions run on the host; all others use tensors only."""
