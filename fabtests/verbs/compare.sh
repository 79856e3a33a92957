#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#
# Times cudashm and verbs;ofi_rxm by turns, between two guests with Soft-RoCE.
# The figures compare two programs in an emulator, and say nothing of a NIC.
#
# Usage: scripts/run fabtests/verbs/compare.sh [ROUNDS]
set -euo pipefail
# shellcheck source=fabtests/verbs/guest.sh
. "$(dirname "$0")/guest.sh"

rounds=${1:-5}
enter_guests $((rounds * 300)) "$0" "$rounds"

# With rxm's default, its completion queue is more than Soft-RoCE allows.
export FI_UNIVERSE_SIZE=16
unset FI_PROVIDER
results=$(mktemp)

# measure NAME PROGRAM [OPTION...]
measure() {
	local provider providers=(cudashm 'verbs;ofi_rxm')

	((round % 2)) || providers=("${providers[1]}" "${providers[0]}")
	for provider in "${providers[@]}"; do
		run_sides "${@:2}" -p "$provider" || {
			cat "$log.$RXE_VM_NODE"
			exit 1
		}
		awk -v case="$1" -v provider="$provider" \
			'/^[0-9]/ { print case, $1, provider, $(NF - 1) }' \
			"$log.1" >>"$results"
	done
}

for ((round = 0; round < rounds; round++)); do
	measure latency fi_rdm_tagged_pingpong -S l:8,4096 -I 300 -w 30
	measure stream fi_rdm_tagged_bw -S l:8,4096 -I 1280 -w 64
	measure stream fi_rdm_tagged_bw -S l:65536,1048576 -I 16 -w 8 -W 8
done
((RXE_VM_NODE == 1)) || exit 0

echo "microseconds per message: median (least - most) of $rounds rounds"
sort -k1,3 -k4g "$results" | awk '
	function report() {
		if (count)
			printf "%-28s %9.1f (%.1f - %.1f)\n", name,
				(times[int((count + 1) / 2)] + times[int(count / 2) + 1]) / 2,
				times[1], times[count]
		count = 0
	}
	$1 " " $2 " " $3 != name { report(); name = $1 " " $2 " " $3 }
	{ times[++count] = $4 }
	END { report() }'
