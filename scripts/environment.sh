#!/usr/bin/env bash
# environment.sh NAME: makes that Python environment if need be, and prints its folder.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

name=${1:?which environment: reference, openblas or lint}
prefix=$WEFT_TOOLS/$name

make_venv() {
    scripts/packages.sh venv
    say "creating a Python environment in $prefix"
    "$(scripts/python.sh venv ensurepip)" -m venv "$prefix"
}

# pip_install NAME [OPTION...]: installs requirements-NAME.txt, unless that very list was installed.
pip_install() {
    local list=scripts/requirements-$1.txt
    local installed=$prefix/requirements-$1.installed
    shift
    if ! cmp -s "$list" "$installed"; then
        say "installing $list in $prefix"
        PIP_ROOT_USER_ACTION=ignore "$prefix/bin/python" -m pip install --quiet -r "$list" "$@"
        cp "$list" "$installed"
    fi
}

# conda-forge has CPU-only builds of PyTorch, a fraction of the size of PyPI's.
make_conda() {
    say "creating a Python environment with PyTorch in $prefix"
    micromamba create -y -q -p "$prefix" -c conda-forge python=3.12 pip "$@"
}

make_reference() {
    if [[ ! -x $prefix/bin/python ]]; then
        if command -v micromamba >/dev/null; then make_conda pytorch-cpu=2.10; else make_venv; fi
    fi
    pip_install reference
    # Only its collection of chat templates is read.
    pip_install templates --no-deps
    # With this folder on PYTHONPATH, the same interpreter runs transformers 4.
    pip_install transformers4 --upgrade --no-warn-conflicts --target "$prefix/transformers4"
}

make_openblas() {
    [[ -x $prefix/bin/python ]] ||
        make_conda 'pytorch=2.10=cpu_generic*' 'libblas=*=*openblas' 'libopenblas=*=openmp*'
    pip_install reference
}

make_lint() {
    [[ -x $prefix/bin/python ]] || make_venv
    pip_install lint
}

case $name in
reference | openblas | lint) "make_$name" >&2 ;;
*) die "there is no environment '$name': choose reference, openblas or lint" ;;
esac
echo "$prefix"
