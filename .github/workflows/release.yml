name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  checks:
    uses: ./.github/workflows/ci.yml

  compiled:
    runs-on: ${{ matrix.os }}
    strategy:
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-14]
    steps:
      - uses: actions/checkout@v4
      - uses: pypa/cibuildwheel@v3.1.4
        env:
          CIBW_BUILD: cp311-* cp312-* cp313-*
          CIBW_SKIP: "*-musllinux_*"
          CIBW_TEST_COMMAND: mq-gateway --version | grep compiled
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl

  plain:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build
        env:
          MQOPS_PURE_PYTHON: "1"
      - name: Check that the tag is the package's version
        run: test -f "dist/mqops-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: plain
          path: dist/*

  publish:
    needs: [checks, compiled, plain]
    runs-on: ubuntu-24.04
    permissions:
      attestations: write
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum mqops-* > checksums.txt
      - uses: sigstore/cosign-installer@v3
      - run: cosign sign-blob --yes --bundle checksums.txt.sigstore.json checksums.txt
      - uses: actions/attest-build-provenance@v2
        with:
          subject-checksums: checksums.txt
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes mqops-* checksums.txt*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
