# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#
# Draws the summary as SVG files in the directory `out`: time against size for
# each case that has several sizes, every speed-up as a bar, and the steps of
# applications beside the best peer.

function open_svg(name, height, heading) {
	file = out "/" name ".svg"
	printf "<svg xmlns='http://www.w3.org/2000/svg' width='760' " \
		"height='%d' font-family='sans-serif' font-size='12'>\n" \
		"<rect width='100%%' height='100%%' fill='white'/>\n", height >file
	text(380, 20, "middle", "black", heading)
}

function close_svg() {
	print "</svg>" >file
	close(file)
}

function text(x, y, anchor, colour, words) {
	printf "<text x='%.1f' y='%.1f' text-anchor='%s' fill='%s'>%s</text>\n",
		x, y + 4, anchor, colour, words >file
}

function line(x1, y1, x2, y2, colour, width) {
	printf "<path d='M%.1f %.1fL%.1f %.1f' stroke='%s' stroke-width='%d'/>\n",
		x1, y1, x2, y2, colour, width >file
}

function scale(value, low, high, from, to) {
	return from + (to - from) * log(value / low) / log(high / low)
}

function x_of(bytes) { return scale(bytes, 4, 2 ^ 27, 70, 600) }
function y_of(us) { return scale(us, bottom, top, 390, 40) }
function bar_end(ratio) { return scale(ratio, 0.1, 1000, 220, 720) }

function add_point(plot, series, bytes, us) {
	if ((plot, series, bytes) in drawn)
		return
	drawn[plot, series, bytes]
	if (!((plot, series) in points))
		names[plot, ++series_count[plot]] = series
	points[plot, series] = points[plot, series] " " bytes " " us
	if (!(plot in fastest) || us < fastest[plot])
		fastest[plot] = us
	if (us > slowest[plot])
		slowest[plot] = us
}

function draw_axes(plot,    tick) {
	for (bottom = 0.001; bottom * 10 <= fastest[plot];)
		bottom *= 10
	for (top = bottom * 10; top < slowest[plot];)
		top *= 10
	for (tick = bottom; tick < top * 2; tick *= 10) {
		line(70, y_of(tick), 600, y_of(tick), "#ddd", 1)
		text(64, y_of(tick), "end", "black", tick)
	}
	for (tick = 16; tick < 2 ^ 27; tick *= 4) {
		line(x_of(tick), 40, x_of(tick), 390, "#ddd", 1)
		text(x_of(tick), 404, "middle", "black",
		     tick >= 2 ^ 20 ? tick / 2 ^ 20 "M" : \
		     tick >= 1024 ? tick / 1024 "K" : tick)
	}
}

function draw_curves(plot,    s, n, i, p, colour) {
	open_svg(plot, 420, plot ": microseconds by bytes")
	draw_axes(plot)
	for (s = 1; s <= series_count[plot]; s++) {
		colour = names[plot, s] == "floor" ? "gray" : palette[s]
		n = split(points[plot, names[plot, s]], p, " ")
		for (i = 1; i < n; i += 2) {
			text(x_of(p[i]), y_of(p[i + 1]), "middle", colour, "•")
			if (i > 1)
				line(x_of(p[i - 2]), y_of(p[i - 1]), x_of(p[i]),
				     y_of(p[i + 1]), colour, 2)
		}
		text(615, 30 + 18 * s, "start", colour, names[plot, s])
	}
	close_svg()
}

function draw_bars(chart,    b, y, ratio, end) {
	open_svg(chart "-speedup", 60 + 16 * bars[chart],
		 chart ": the best peer's time over cudashm's")
	for (b = 1; b <= bars[chart]; b++) {
		y = 30 + 16 * b
		ratio = speedup[chart, b]
		end = bar_end(ratio < 0.1 ? 0.1 : ratio > 1000 ? 1000 : ratio)
		text(210, y, "end", "black", label[chart, b])
		line(bar_end(1), y, end, y, ratio < 1 ? "#d55e00" : "#0072b2", 11)
		text((ratio < 1 ? bar_end(1) : end) + 4, y, "start", "black",
		     sprintf("%.2f", ratio))
	}
	close_svg()
}

function draw_time(y, us, longest, colour, name,    end) {
	end = 250 + 340 * us / longest
	line(250, y, end < 251 ? 251 : end, y, colour, 13)
	text(end + 6, y, "start", colour,
	     sprintf(us < 10 ? "%s %.1f" : "%s %.0f", name, us))
}

# The steps' times differ by orders of magnitude, so each has its own scale.
function draw_step(y, row,    f, longest) {
	split(row, f)
	longest = f[8] > f[12] ? f[8] : f[12]
	text(240, y + 8, "end", "black", title[f[5]] ", " size(f[6]))
	draw_time(y, f[8], longest, "#0072b2", f[3])
	draw_time(y + 16, f[12], longest, "#777", f[11])
}

function draw_steps(chart,    t, s, y) {
	open_svg(chart "-steps", 50 + 42 * steps[chart],
		 chart ": microseconds, beside the best peer")
	y = 10
	for (t = 1; t <= titles; t++)
		for (s = 1; s <= steps[chart]; s++)
			if (index(step[chart, s], ",ours," titled[t] ","))
				draw_step(y += 42, step[chart, s])
	close_svg()
}

function add_title(name, words) {
	titled[++titles] = name
	title[name] = words
}

BEGIN {
	add_title("cg", "Solver step")
	add_title("torch", "PyTorch step")
	add_title("step-halo", "Kernel and halo exchange")
	add_title("step-allreduce", "Kernel and allreduce")
	add_title("allreduce", "Allreduce")
	add_title("face", "Strided face")
	FS = ","
	split("#0072b2 #000 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #882255 " \
	      "#999933", palette, " ")
}

NR > 1 && $4 != "floor" && $7 > 0 && $8 > 0 {
	chart = $1 "-" $2
	plot = chart "-" $5
	add_point(plot, $3, $6, $8)
	if ($14 > 0)
		add_point(plot, "floor", $6, $14)
	if ($4 == "ours")
		sizes[plot]++
	if ($4 == "ours" && $15 != "") {
		speedup[chart, ++bars[chart]] = $15
		label[chart, bars[chart]] = $5 " " $6
		if ($5 in title)
			step[chart, ++steps[chart]] = $0
	}
}

END {
	for (plot in sizes)
		if (sizes[plot] > 3)
			draw_curves(plot)
	for (chart in bars)
		draw_bars(chart)
	for (chart in steps)
		draw_steps(chart)
}
