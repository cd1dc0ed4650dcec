#!/usr/bin/env bash
# Prints the path of the newest Python 3 that is on the PATH or that pyenv has installed.
for python in $(compgen -c python3 | grep -E '^python3(\.[0-9]+)?$' | sort -u) \
  "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.*/bin/python; do
  "$python" -c 'import platform, sys; print(platform.python_version(), sys.executable)' 2>/dev/null
done | sort -V | tail -n 1 | cut -d ' ' -f 2-
