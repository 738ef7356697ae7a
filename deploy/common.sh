# Functions that the scripts in this directory source.
# shellcheck shell=bash

deploy=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
checkout=$(dirname "$deploy")

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Sets `programs` to a directory that holds orchd and orchctl. It builds them unless ORCH_PROGRAMS names one.
find_programs() {
  if [[ -n ${ORCH_PROGRAMS:-} ]]; then
    programs=$ORCH_PROGRAMS
  elif [[ -f $checkout/Cargo.toml ]]; then
    (cd "$checkout" && cargo build --release --locked --package orch --target-dir target) >&2
    programs=$checkout/target/release
  else
    programs=$checkout/bin
  fi
  [[ -x $programs/orchd && -x $programs/orchctl ]] || fail "$programs does not hold orchd and orchctl"
  programs=$(cd "$programs" && pwd)
}

# Sets the variables that compose.yaml reads, and `compose` to the command that runs Docker Compose.
choose_cluster() {
  project=${ORCH_PROJECT:-orch}
  [[ $project =~ ^[a-z0-9]+([_-][a-z0-9]+)*$ ]] || fail "ORCH_PROJECT takes lower-case letters, digits, - and _"
  ORCH_SECRETS=$(realpath -m "${ORCH_SECRETS_ROOT:-$deploy/secrets}/$project")
  export ORCH_SECRETS ORCH_IMAGE=$project-local
  export ORCH_NATS_IMAGE=${ORCH_NATS_IMAGE:-$ORCH_IMAGE}
  export ORCH_API1_PORT=${ORCH_API1_PORT:-4646} ORCH_API2_PORT=${ORCH_API2_PORT:-4656}

  docker version >/dev/null 2>&1 || fail "no Docker engine answers; start one, and check that this user may use it"
  if docker compose version >/dev/null 2>&1; then
    compose=(docker compose)
  elif command -v docker-compose >/dev/null; then
    compose=(env COMPOSE_HTTP_TIMEOUT=300 docker-compose)
  else
    fail "it needs \`docker compose\`, or docker-compose 1.28 or later"
  fi
  compose+=(--project-name "$project" --file "$deploy/compose.yaml")
}
