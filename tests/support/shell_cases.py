"""Shells, awkward values, and scripts with the output that each must give."""

SHELLS = {"bash": ["bash"], "dash": ["dash"], "busybox": ["busybox", "sh"]}
AWKWARD = [
    *["", "6", "if", "esac", "a=b", "a  b", "*", "~", "#", "-n", "{a,b}", "1..3", "}", ")", "&", "%a/b", "!!"],
    *["'", '"', "\\", "\\\\", "a\\\nb", "\\\"\\'", "$HOME", "$(echo no)", "`echo no`", "'; echo no; '", "\\$v"],
    *["EOF", "OF", "EOF)", "a\nEOF\necho no", "\ta\n\tb", "\n", "a\n", "Eé", "日本\r", "\x01", "\"{',}"],
]
# In a script § is a placeholder; in its output § is the value. `p` prints each of its arguments in angle brackets.
PORTABLE = [
    ("p § a§b §§", "<§><a§b><§§>"),
    ("p '§' \"§\" 'a\"§' \"a'§\"", "<§><§><a\"§><a'§>"),
    ('x=§; p "$x"', "<§>"),
    ('p "$v§" $v§ "$§" $§ "\\§" \\§', "<V§><V§><$§><$§><\\§><\\§>"),
    ("p a#§ §#a # it's §\np §", "<a#§><§#a><§>"),
    ("p §>&1 2§>&1", "<§><2§>"),
    ("p {§} ~§/", "<{§}><~§/>"),
    ('p "$(p § "§" \'§\' "$(p §)")§"', "<<§><§><§><<§>>§>"),
    ('p "$(case § in (no) ;; §) p §;; esac; (p §))§"', "<<§><§>§>"),
    ('p "$(p case # §)\n)§"', "<<case>§>"),
    ('x=`p § "§" \'\\§\' $v§ \\§`; p "$x"', "<<§><§><\\§><V§><\\§>>"),
    ('p "`p § \'§\' \\"§\\" # §`"', "<<§><§><§>>"),
    ('x=`y=\\`p § "§"\\`; p "$y"`; p "$x"', "<<<§><§>>>"),
    ("p ${u:-§} ${u:-'§'} ${u:-\"§\"}", "<§><§><§>"),
    ('p "${u:-§}" "${u:-"§"}" "${u:-${u:-a§}}"', "<§><§><a§>"),
    ('x=§.§; p "${x#§}" "${x%§}" "${x%"§"}"', "<.§><§.><§.>"),
    ("cat <<EOF\n§\nE§\n'§' \"§\" $v§ \\§\n§§\nEOF", "§\nE§\n'§' \"§\" V§ \\§\n§§\n"),
    ("cat <<'EOF'\n§\n$v `a` \\§\\\nEOF", "§\n$v `a` \\§\\\n"),
    ("cat <<-EOF; cat <<-\\EOF\n\t§\n\tEOF\n\t§\t$v\n\tEOF\np §", "§\n§\t$v\n<§>"),
    ('cat <<-EOF\n\t$(p § \'§\' "§") `p § "§"` ${u:-§}\n\tEOF', "<§><§><§> <§><§> §\n"),
    ('p "$(cat <<EOF\n§\nEOF§.\nEOF\n)"', "<§\nEOF§.>"),
    ("p \"$(cat <<'EOF'\n§\nEOF§$v\nEOF\n)\"", "<§\nEOF§$v>"),
    ("x=`cat <<'EOF'\n§\n\\$v\nEOF\n`; p \"$x\"", "<§\n$v>"),
    ("cat <<EOF\n$(cat <<'END'\n§\n$v\nEND\n)\nEOF", "§\n$v\n"),
    ('x=§.§; cat <<EOF\n${x#§} ${u:-"§"}\nEOF', ".§ §\n"),
    ("p $((1 << 2)) §", "<4><§>"),
]
NOT_IN_DASH = [("p $'\\t§\\'\\§\\x9§'", "<\t§'\\§\t§>"), ('x=ab; p "${x/a/§.}"', "<§.b>")]
BASH_ONLY = [
    ('x=a§b; p "${x/a§/.}"', "<.b>"),
    ("cat <<<§; p §", "§\n<§>"),
    ('a=(§ a§); p "${a[@]}"; cat <(p §)', "<§><a§><§>"),
    ('[[ § == "§" && (a != §) ]] && p §', "<§>"),
]
CASES = {"bash": PORTABLE + NOT_IN_DASH + BASH_ONLY, "dash": PORTABLE, "busybox": PORTABLE + NOT_IN_DASH}
