# shellcheck shell=bash
# Finds or installs the programs that the tests need. Sourced from the top of the checkout.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/ractor-kube

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

# conda_install DIRECTORY PACKAGE...: fails if there is nothing to install with.
conda_install() {
  local tool directory=$1
  shift
  tool=$(command -v micromamba || command -v conda) || return 1
  "$tool" create --yes --quiet --prefix "$directory" --override-channels --channel conda-forge "$@" >&2
}

programs=(etcd etcdctl kube-apiserver kubectl)

# Sets KUBEBUILDER_ASSETS to a directory with these programs. KUBERNETES_VERSION asks for
# that version, whatever is installed.
find_api_server() {
  local version=${KUBERNETES_VERSION:-} directory program
  version=${version//[[:space:]]/}
  if [[ -z $version && -n ${KUBEBUILDER_ASSETS:-} ]]; then
    directory=$KUBEBUILDER_ASSETS
  elif [[ -z $version ]] && command -v etcd >/dev/null && command -v kube-apiserver >/dev/null; then
    directory=$cache/on-path
    mkdir -p "$directory"
    for program in "${programs[@]}"; do
      ! command -v "$program" >/dev/null || ln -sf "$(command -v "$program")" "$directory"
    done
  else
    case ${version:=1.34} in
      1.23) version=1.23.6 ;;
      1.29) version=1.29.4 ;;
      1.34) version=1.34.3 ;;
    esac
    directory=$cache/kubernetes-$version/bin
    [[ -x $directory/kubectl ]] || conda_install "${directory%/bin}" kubernetes-{server,client}="$version" 'etcd=3.4' ||
      fail "These tests need ${programs[*]}, for Kubernetes $version. Do one of these:" \
        "  - install micromamba or conda, which can fetch them from conda-forge" \
        "  - put them on PATH" \
        "  - set KUBEBUILDER_ASSETS to a directory with them; 'setup-envtest use -p path' prints one that lacks only etcdctl"
  fi
  for program in "${programs[@]}"; do
    [[ -x $directory/$program ]] || fail "There is no $program in $directory. Add it, or unset KUBEBUILDER_ASSETS."
  done
  KUBEBUILDER_ASSETS=$(cd "$directory" && pwd)
  export KUBEBUILDER_ASSETS
  "$KUBEBUILDER_ASSETS/kube-apiserver" --version
}

# Sets POSTGRES_BIN to the directory of the server's programs, and PGBOUNCER to that program.
find_postgres() {
  local search=$PATH:/usr/sbin directory
  for directory in /usr/lib/postgresql/*/bin; do
    search+=:$directory
  done
  if ! directory=$(PATH=${POSTGRES_BIN:-$search} command -v postgres) || ! PGBOUNCER=$(PATH=$search command -v pgbouncer); then
    fail "These tests need postgres and pgbouncer. On Debian: apt-get install postgresql pgbouncer"
  fi
  POSTGRES_BIN=$(dirname "$(realpath "$directory")")
  export POSTGRES_BIN PGBOUNCER
}

target_directory() {
  cargo metadata --format-version 1 --no-deps | sed 's/.*"target_directory":"\([^"]*\)".*/\1/'
}

release_2=b8ba917

# unpack_release_2: prints the directory that holds the source of release 2.
unpack_release_2() {
  local source
  source=$(target_directory)/release-2
  if [[ ! -e $source/unpacked ]]; then
    git cat-file -e "$release_2^{commit}" 2>/dev/null ||
      fail "These tests need release 2, which is commit $release_2. In a shallow clone, run: git fetch --unshallow"
    mkdir -p "$source"
    git archive "$release_2" | tar -x -C "$source"
    # It shares our target directory, where cargo tells two builds of a package apart by their versions.
    sed -i.bak '/^name = "ractor-kube"$/{n;s/"$/+release-2"/;}' "$source/Cargo.toml" "$source/Cargo.lock"
    touch "$source/unpacked"
  fi
  echo "$source"
}
