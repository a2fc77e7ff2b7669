"""What `%load_ext oomph` adds to IPython, Jupyter and Colab.

Each module uses only those listed after it.

- `extension` loads and unloads, and explains a cell's error. `magics` has the `%` commands.
- `notebook` is the state that both share, and shows the answers.
- `keepsakes` knows what IPython keeps alive by itself, and `cell_names` calls a cell `In[3]`.
"""
