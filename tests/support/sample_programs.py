"""Small programs to mutate and rewrite."""

_BRACES = "// 1 + 1 < 3\n{} n = 0;\nfor ({}) {{ if (x > limit) {{ n += 1; }} else {{ n -= 2; }} }}\nreturn n;\n}}\n"
COUNTERS = {
    "python": "def count(xs, limit):\n    # 1 + 1 < 3\n    n = 0\n    for x in xs:\n"
    "        if x > limit:\n            n += 1\n        else:\n            n -= 2\n    return n\n",
    "javascript": "function count(xs, limit) {\n" + _BRACES.format("let", "const x of xs"),
    "typescript": "function count(xs: number[], limit: number): number {\n" + _BRACES.format("let", "const x of xs"),
    "java": "class A { int count(int[] xs, int limit) {\n" + _BRACES.format("int", "int x : xs") + "}\n",
    "cpp": "#include <vector>\nint count(std::vector<int> xs, int limit) {\n" + _BRACES.format("int", "int x : xs"),
    "go": "package a\nfunc count(xs []int, limit int) int {\n// 1 + 1 < 3\nn := 0\nfor _, x := range xs {\n"
    "if x > limit {\nn += 1\n} else {\nn -= 2\n}\n}\nreturn n\n}\n",
    "rust": "fn count(xs: Vec<i32>, limit: i32) -> i32 {\n// 1 + 1 < 3\nlet mut n = 0;\n"
    "for x in xs { if x > limit { n += 1; } else { n -= 2; } }\nn\n}\n",
}

LOOPS = [
    "def f(n):\n    total = 0\n    while n > 0:\n        total += n % 10\n        n //= 10\n    return total\n",
    "def f(n):\n    i = 0\n    while True:\n        i += 1\n        if i * i > n:\n            break\n"
    "    return i - 1\n",
    "def f(n):\n    low, high = 0, n\n    while low < high:\n        mid = (low + high) // 2\n"
    "        if mid * mid < n:\n            low = mid + 1\n        else:\n            high = mid\n    return low\n",
    "def f(n):\n    stack, out = list(range(n)), []\n    while stack:\n        out.append(stack.pop() * 2)\n"
    "    return out\n",
]
