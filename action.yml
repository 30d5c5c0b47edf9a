name: convcheck
description: Fail on layers that would drift in another framework, that a toolchain gets wrong, or that a port changed
branding:
  icon: grid
  color: blue

inputs:
  paths:
    description: Models or folders, one to a line
    default: .
  targets:
    description: Frameworks and toolchains to judge, separated by spaces
    default: ""
  baseline:
    description: A baseline file; only findings that are not in it fail
    default: ""
  source:
    description: With `converted`, run `convcheck diff` on these two, and not `check`
    default: ""
  converted:
    description: The port of `source`, or a dump of its tensors
    default: ""
  args:
    description: Further options for the command, separated by spaces
    default: ""
  extras:
    description: Extras to install, such as tflite
    default: ""
  packages:
    description: Toolchains or plugins to install beside convcheck, such as openvino; separated by spaces
    default: ""
  toolchain-pythons:
    description: NAME=INTERPRETER for each toolchain that is installed elsewhere, one to a line
    default: ""
  python:
    description: The interpreter to install into, 3.11 or later
    default: python3

outputs:
  sarif-file:
    description: The SARIF report of `check`, for github/codeql-action/upload-sarif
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
        PACKAGES: ${{ inputs.packages }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/convcheck"
        bin="$RUNNER_TEMP/convcheck/bin"
        [ -d "$bin" ] || bin="$RUNNER_TEMP/convcheck/Scripts"
        set -f
        wanted=("$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}")
        for package in $PACKAGES; do wanted+=("$package"); done
        "$bin/python" -m pip install --quiet "${wanted[@]}"

    - name: Check models
      id: check
      shell: bash
      env:
        PATHS: ${{ inputs.paths }}
        TARGETS: ${{ inputs.targets }}
        BASELINE: ${{ inputs.baseline }}
        PYTHONS: ${{ inputs.toolchain-pythons }}
        SOURCE: ${{ inputs.source }}
        CONVERTED: ${{ inputs.converted }}
        ARGS: ${{ inputs.args }}
      run: |
        # Found first and not put on PATH, where its python3 would hide a toolchain's.
        convcheck="$(PATH="$RUNNER_TEMP/convcheck/bin:$RUNNER_TEMP/convcheck/Scripts:$PATH" command -v convcheck)"
        out="$(mktemp -d "$RUNNER_TEMP/convcheck-XXXXXX")/report"
        set -f
        options=(--format github --also "html=$out.html" --also "markdown=$out.md")
        for word in $ARGS; do options+=("$word"); done
        for target in $TARGETS; do options+=(--target "$target"); done
        while IFS= read -r pair; do [ -z "$pair" ] || options+=(--python "$pair"); done <<< "$PYTHONS"
        [ -z "$BASELINE" ] || options+=(--baseline "$BASELINE")
        if [ -n "$SOURCE$CONVERTED" ]; then
          [ -n "$SOURCE" ] && [ -n "$CONVERTED" ] || { echo "::error::give both source and converted"; exit 2; }
          options=(diff "${options[@]}" -- "$SOURCE" "$CONVERTED")
        else
          options=(check "${options[@]}" --also "sarif=$out.sarif" --)
          while IFS= read -r path; do [ -z "$path" ] || options+=("$path"); done <<< "$PATHS"
          echo "sarif-file=$out.sarif" >> "$GITHUB_OUTPUT"
        fi
        echo "html-file=$out.html" >> "$GITHUB_OUTPUT"
        status=0
        "$convcheck" "${options[@]}" || status=$?
        [ ! -f "$out.md" ] || cat "$out.md" >> "$GITHUB_STEP_SUMMARY"
        exit "$status"
