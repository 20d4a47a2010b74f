#!/bin/sh
# One venv per peer, bytecode precompiled so cold starts do not include compiling.
# Pinned by locks/<peer>.txt where it exists; delete locks/ to take the newest releases.
set -eu
cd "$(dirname "$0")"
[ -x venvs/_uv/bin/uv ] || { python3 -m venv venvs/_uv && venvs/_uv/bin/pip -q install uv; }
uv=venvs/_uv/bin/uv
python=$(python3 -c 'import sys; print(sys.executable)')
mkdir -p locks

peer() {
    name=$1; shift
    [ -d "venvs/$name" ] || $uv venv -q -p "$python" "venvs/$name"
    [ $# -gt 0 ] || return 0
    [ ! -f "locks/$name.txt" ] || set -- -r "locks/$name.txt"
    $uv pip install -q --compile-bytecode -p "venvs/$name" "$@"
    [ -f "locks/$name.txt" ] || $uv pip freeze -q -p "venvs/$name" > "locks/$name.txt"
}

peer bare
peer openai-sdk openai
peer deepagents deepagents langchain-openai
peer deepagents-sqlite deepagents langchain-openai langgraph-checkpoint-sqlite
peer agent-framework agent-framework-core agent-framework-openai agent-framework-tools
peer pydantic-ai 'pydantic-ai-slim[openai]'
peer openai-agents openai-agents
peer smolagents 'smolagents[openai]'

# This checkout as users get it: built as a wheel, with the standard plugins and no others.
peer harness-host
$uv pip install -q --compile-bytecode --no-sources --reinstall-package harness-host -p venvs/harness-host ..
