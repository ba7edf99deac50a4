#!/bin/bash
# Usage: nhc.sh FILE.nhc
# Calls the check as NHC 1.4.3 does: with a fixed PATH and the kernel's host name, and with the text
# of `die` passed through eval. Prints the reason that NHC would drain with.
PATH=/sbin:/usr/sbin:/bin:/usr/bin
HOSTNAME=n1.example.org
died=0

function die() {
    eval "echo 'NHC: $2'"
    died=$1
    [[ $NHC_CHECK_ALL == 1 ]] || exit "$1"
}

# shellcheck source=/dev/null
source "$1"
# With NHC_CHECK_ALL, a non-zero return without `die` passes.
check_pantheon_accept || [[ $NHC_CHECK_ALL == 1 ]] || die 1 "Check returned $?"
exit "$died"
