"""PyTorch's generators on a card, which a stand-in for its CUDA side plays here."""

import pytest

pytestmark = pytest.mark.libraries

CARD = """
    import torch

    class Generator:
        seed = offset = 0
        def manual_seed(self, seed):
            self.seed, self.offset = seed, 0
            return self
        def set_offset(self, offset):
            self.offset = offset
        def get_offset(self):
            return self.offset
        def initial_seed(self):
            return self.seed

    def draw():
        if not torch.cuda._initialized:
            torch.cuda.default_generators, torch.cuda.device_count = (Generator(),), lambda: 1
            for order, _ in filter(None, torch.cuda._lazy_seed_tracker.get_calls()):
                order()
            torch.cuda._initialized = True
        (card := torch.cuda.default_generators[0]).offset += 4
        return card.seed, card.offset
"""


def test_a_cards_numbers_are_those_of_plain_calls_never_repeat_and_resume(project):
    project.write("site-packages/card.py", CARD)
    project.script("""
        import card, torch

        @dots.fork
        def draw(n):
            return torch.ones(1).item() and card.draw()

        @dots.fork
        def train():
            drawn = dots.state([])
            while len(drawn) < 3:
                drawn.append(torch.ones(1).item() and card.draw())
                dots.checkpoint()
                mark("step")
                if marks("step") == 2:
                    os.kill(os.getpid(), signal.SIGKILL)
            return drawn

        torch.manual_seed(5)
        print(dots.join(draw(0)), dots.join(draw(0)), dots.join(train()), card.draw())
        print(len(set(draw.map([0] * 6))))
    """)
    run = project.run(PYTHONPATH=project.folder / "site-packages")
    assert run.out == "(5, 4) (5, 8) [(5, 12), (5, 16), (5, 20)] (5, 24)\n6\n"
