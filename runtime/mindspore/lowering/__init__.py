"""Lower Cells to straight-line calls of operators, by tracing them.

Most of a compile goes to parsing and inferring Python that only checks and rearranges shapes, anew
for each layer. Python runs that code in microseconds. So while a graph is built, a Cell's own
`construct` is run on tensors that have only a shape and a dtype, and MindSpore gets the operators
that it called:

    def lowered(weights, v0):
        v1 = Reshape_0(v0, (-1, 32))
        v2 = MatMul_1(v1, weight_2)
        v3 = Reshape_0(v2, (2, 16, 96))
        expect(0, (v1, v2, v3))
        return v3

No operator runs. `rules` predicts the shapes, and `expect` has MindSpore's inference confirm them.
A Cell that does anything else is parsed as written, and the Cells in it are tried in their turn.
"""
