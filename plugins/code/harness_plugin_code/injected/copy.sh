# Copies the workspace to the folder $1. What is large, and no part of a change, is linked and not copied.
set -u
copy=$1

# A package of a monorepo is a relative link in node_modules. Copied as a link, it leads to the copy's source.
link_packages() {
    mkdir -p "$copy/$1"
    for entry in "$1"/* "$1"/.[!.]*; do
        if [ -L "$entry" ]; then
            cp -P "$entry" "$copy/$entry"
        elif [ -e "$entry" ]; then
            case ${entry##*/} in
                @*) (link_packages "$entry") ;;
                *) ln -s "$PWD/$entry" "$copy/$entry" ;;
            esac
        fi
    done
}

mkdir -p "$copy" || exit
find . \( -name .git -o -name node_modules -o -name .venv -o -name .tox -o -name .nox \
    -o \( -name '*env*' -type d -exec test -f {}/pyvenv.cfg \; \) -o \( -type f -size +20000k \) \) -prune -print >"$copy.links"
# pytest's compiled tests name the workspace's files. Other compiled modules are valid in the copy, and save time.
# Secret files are hidden from the sandbox, so tar's complaints about them are expected.
tar -cf - -X "$copy.links" --exclude='*-pytest-*.pyc' --exclude=./target . 2>/dev/null | tar -xof - -C "$copy" || exit
while IFS= read -r path; do
    case $path in
        */node_modules) link_packages "$path" ;;
        *) ln -s "$PWD/$path" "$copy/$path" ;;
    esac
done <"$copy.links"
