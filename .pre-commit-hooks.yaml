- id: convcheck
  name: convcheck
  description: Find Conv and Pool layers that would drift in another framework
  entry: convcheck check
  language: python
  files: '\.(onnx|prototxt)$'
  exclude: '(solver|label_?map)[^/]*\.prototxt$'
  require_serial: true
