"""What each release did, so that later ones keep doing it. `test_compatibility.py` has the tests.

A folder such as `0.1.0` belongs to one release, and does not change after it. It holds:

    program.txt    shell commands, each with the facts of its answer
    session.txt    the cells of one kernel, each with the facts of its answer
    help.json      the answer of `:help`, which shows that the session leaves nothing out
    notebook.ipynb, kernel.json, *.pickle, *.safetensors    files that the release saved
    the other files, which the commands read

At a release, copy the last folder, add commands for what is new, and run `record.py`. Then run
`record_api.py`, which does the same for the library.
"""
