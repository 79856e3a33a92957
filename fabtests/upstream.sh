#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#
# Runs libfabric's own fabtests at every size, verifying the data.
#
# Usage: scripts/run fabtests/upstream.sh [FABTESTS_OPTION...]
# For example, -D cuda puts the buffers on the GPU.
set -euo pipefail
# shellcheck source=scripts/lib/pair.sh
. "$(dirname "$0")/../scripts/lib/pair.sh"

if ! command -v fi_rdm_pingpong >/dev/null; then
	echo "skipped: libfabric's fabtests are not in PATH"
	exit 77
fi

options=(-v -S all -I 6 -w 1 "$@")
# More iterations than the window, so that its buffers are used again.
window=(-W 4)
failed=0

check() {
	if run_pair "$@" "${options[@]}" >/dev/null; then
		echo "ok      $*"
	else
		echo "FAILED  $*"
		failed=1
	fi
}

check fi_rdm_pingpong
check fi_rdm_tagged_pingpong
check fi_rdm_tagged_bw "${window[@]}"
for operation in read write writedata; do
	check fi_rma_bw -o "$operation" "${window[@]}"
done
exit "$failed"
