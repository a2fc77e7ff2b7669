# A tag such as v0.1.0 makes a draft release with the wheel and the archive.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    # The program runs on this image's glibc and on later ones, so it must not follow the runner's.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
      - name: Install maturin
        run: |
          apt-get update
          apt-get install --yes python3-venv
          python3 -m venv /opt/python
          /opt/python/bin/pip install --constraint tests/requirements.txt maturin
          echo /opt/python/bin >>"$GITHUB_PATH"
      - name: Build
        run: release/build
      - name: Try the wheel
        run: |
          pip install dist/*.whl
          oomph examples /tmp/notebooks
          oomph run /tmp/notebooks/1_textcnn.ipynb
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test "$(oomph --version)" = "oomph ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - name: Make a draft release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes dist/*
