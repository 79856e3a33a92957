dnl SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only

dnl CUDASHM_ADD_FLAGS(VARIABLE, FLAGS)
dnl Appends to VARIABLE each of FLAGS that the compiler takes silently.
AC_DEFUN([CUDASHM_ADD_FLAGS], [
cudashm_cflags=$CFLAGS
for flag in m4_normalize([$2]); do
	AC_MSG_CHECKING([whether $CC accepts $flag])
	CFLAGS="$cudashm_cflags -Werror $flag"
	AC_COMPILE_IFELSE([AC_LANG_SOURCE([extern int unused;])],
		[AC_MSG_RESULT([yes]); $1="$$1 $flag"],
		[AC_MSG_RESULT([no])])
done
CFLAGS=$cudashm_cflags
])

dnl Sets WARN_CFLAGS. Unused parameters are allowed because libfabric's
dnl operation tables fix the signatures of our entry points.
AC_DEFUN([CUDASHM_WARNINGS], [
AC_ARG_ENABLE([werror],
	[AS_HELP_STRING([--enable-werror], [treat warnings as errors])])

WARN_CFLAGS="-Wall -Wextra -Wno-unused-parameter"
CUDASHM_ADD_FLAGS([WARN_CFLAGS], [-Wshadow -Wstrict-prototypes
	-Wmissing-prototypes -Wold-style-definition -Wvla -Wundef -Wformat=2
	-Wpointer-arith -Wlogical-op -Wduplicated-cond])
AS_IF([test "$enable_werror" = yes], [WARN_CFLAGS="$WARN_CFLAGS -Werror"])
AC_SUBST([WARN_CFLAGS])
])

dnl Sets TUNING_CFLAGS. GCC would read fields that were just written in wider
dnl loads, and clear small structures by `rep stos`. Both wait for all earlier
dnl stores, among which is a cache miss in the ring.
AC_DEFUN([CUDASHM_TUNING], [
CUDASHM_ADD_FLAGS([TUNING_CFLAGS],
	[-fno-tree-slp-vectorize
	-mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign])
AC_SUBST([TUNING_CFLAGS])
])

dnl Sets LTO_CFLAGS. The test goes through an archive, as the build does,
dnl because ar and the linker must both understand the compiler's objects.
AC_DEFUN([CUDASHM_LTO], [
AC_ARG_ENABLE([lto],
	[AS_HELP_STRING([--disable-lto], [do not optimize across files])])

AS_IF([test "$enable_lto" != no], [
	AC_MSG_CHECKING([for link-time optimization])
	enable_lto=no
	echo 'int main(void) { return 0; }' >conftest.c
	for flag in -flto=auto -flto; do
		AS_IF([AC_RUN_LOG([$CC $CFLAGS $flag -c conftest.c &&
			$AR cr conftest.a conftest.o &&
			$CC $CFLAGS $flag $LDFLAGS -o conftest conftest.a])],
			[enable_lto=yes LTO_CFLAGS=$flag; break])
	done
	rm -f conftest conftest.*
	AC_MSG_RESULT([$enable_lto])
])
AC_SUBST([LTO_CFLAGS])
])
