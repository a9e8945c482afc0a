"""The examples that end each `--help`."""

PROGRAM = ("train digits --out run", "eval run")
BY_COMMAND = {
    "list": ("list",),
    "show": ("show quick_resnet train.epochs=30",),
    "import": ("import params.yaml -o run.yaml",),
    "check": ("check quick_resnet --data photos", "check resnet50_imagenet --on h100:64"),
    "data": ("data photos", "data cells --config quick_yolo -o mosaics.png"),
    "train": ("train digits", "train finetune train.epochs=10 --data photos --out run"),
    "debug": ("debug run",),
    "sweep": (
        "sweep digits schedule.learning_rate=0.01,0.1 seed=0,1,2 --out grid",
        "sweep digits schedule.learning_rate=0.003..1 --trials 20 --out search",
    ),
    "convert": ("convert model_dir/params.yaml model_dir --data photos --out run",),
    "eval": ("eval run", "eval run --data new_photos --step best --json"),
    "predict": ("predict run new.jpg", "predict ranker new.csv -o scores.csv"),
    "sample": ('sample run --prompt "Once upon" --temperature 0.8 --count 3',),
    "report": ("report run", "report runs/a runs/b --sort top1 -o comparison.html"),
    "export": ("export run -o model.onnx", "export run --step best -o model.safetensors"),
}


def epilog(examples: tuple[str, ...]) -> str:
    """Returns the end of a help text, with a line for each example."""
    title = "Examples:" if len(examples) > 1 else "Example:"
    # Typer joins the lines of a paragraph, so each example is a paragraph of its own.
    return "\n\n".join([title, *(f"seedbed {example}" for example in examples)])
