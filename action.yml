name: convcheck
description: Fail on Conv and Pool layers that would drift in another framework
branding:
  icon: grid
  color: blue

inputs:
  paths:
    description: Models or folders, one to a line
    default: .
  targets:
    description: Frameworks to judge, separated by spaces
    default: ""
  baseline:
    description: A baseline file; only findings that are not in it fail
    default: ""
  args:
    description: Further options for `convcheck check`, separated by spaces
    default: ""
  extras:
    description: Extras to install, such as tflite
    default: ""
  python:
    description: The interpreter to install into, 3.11 or later
    default: python3

outputs:
  sarif-file:
    description: The SARIF report, for github/codeql-action/upload-sarif
    value: ${{ steps.check.outputs.sarif-file }}
  html-file:
    description: The HTML report, for actions/upload-artifact
    value: ${{ steps.check.outputs.html-file }}

runs:
  using: composite
  steps:
    - name: Install convcheck
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/convcheck"
        bin="$RUNNER_TEMP/convcheck/bin"
        [ -d "$bin" ] || bin="$RUNNER_TEMP/convcheck/Scripts"
        "$bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"

    - name: Check models
      id: check
      shell: bash
      env:
        PATHS: ${{ inputs.paths }}
        TARGETS: ${{ inputs.targets }}
        BASELINE: ${{ inputs.baseline }}
        ARGS: ${{ inputs.args }}
      run: |
        PATH="$RUNNER_TEMP/convcheck/bin:$RUNNER_TEMP/convcheck/Scripts:$PATH"
        out="$(mktemp -d "$RUNNER_TEMP/convcheck-XXXXXX")/report"
        set -f
        options=(--format github --also "sarif=$out.sarif" --also "html=$out.html" --also "markdown=$out.md")
        for word in $ARGS; do options+=("$word"); done
        for target in $TARGETS; do options+=(--target "$target"); done
        [ -z "$BASELINE" ] || options+=(--baseline "$BASELINE")
        options+=(--)
        while IFS= read -r path; do [ -z "$path" ] || options+=("$path"); done <<< "$PATHS"
        printf 'sarif-file=%s\nhtml-file=%s\n' "$out.sarif" "$out.html" >> "$GITHUB_OUTPUT"
        status=0
        convcheck check "${options[@]}" || status=$?
        [ ! -f "$out.md" ] || cat "$out.md" >> "$GITHUB_STEP_SUMMARY"
        exit "$status"
