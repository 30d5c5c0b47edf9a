name: action
on: [push, pull_request]
permissions:
  contents: read
jobs:
  clean-sample:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - id: convcheck
        uses: ./
        with:
          paths: samples/clean.onnx
          targets: tensorflow pytorch onnxruntime opencv
          packages: opencv-python-headless
      - run: test -s "$SARIF"
        env:
          SARIF: ${{ steps.convcheck.outputs.sarif-file }}
